# Optional. Without it, belay looks for entities in every YAML file.
include: [services, environments, pipelines, freezes, policies]
