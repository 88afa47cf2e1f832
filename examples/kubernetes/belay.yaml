# This file marks the root that paths start from.
exclude: [k8s, values]
