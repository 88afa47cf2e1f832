service:
  name: site
  paths: [site/**, deploy.sh, check.sh]
---
environment:
  name: web
  infrastructures:
    - {name: one, host: one.example.com, user: deploy}
    - {name: two, host: two.example.com, user: deploy}
---
pipeline:
  name: ship
  on:
    push:
      paths: [known_hosts]
  service: site
  environment:
    name: web
    deploy-to: {sequential: true, items: [one, two]}
  # If the second host fails, the first goes back too.
  on-failure: {errors: all, action: pipeline-rollback}
  stages:
    - steps:
        - name: deploy
          run: ./deploy.sh
          env:
            HOST: ${{ infra.user }}@${{ infra.host }}
            KEY: ${{ secrets.file("deploy-key") }}
