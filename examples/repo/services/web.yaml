service:
  name: web
  description: The shop's front page.
  artifacts:
    primary:
      type: custom
      spec:
        image: builds/web
        tag: 2.0
  variables:
    TITLE: The corner shop
  paths: [builds/web, scripts/smoke-web.sh]
