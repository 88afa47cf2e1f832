environment:
  name: production
  type: production
  approvals: none
  service_overrides:
    api:
      # This has the same name as the service's own file, so it takes that one's place.
      config_files: [config/production/prices.txt]
