service:
  name: api
  description: Quotes prices on the command line.
  artifacts:
    primary:
      type: custom
      spec:
        image: builds/api
        tag: 1.9
  config_files: [config/prices.txt]
  variables:
    CURRENCY: EUR
  paths: [builds/api, scripts/smoke-api.sh]
