pipeline:
  name: promote
  on:
    schedule:
      - cron: "0 9 * * MON-FRI"
        timezone: Europe/Berlin
  service: api
  environment: wholesale
  stages:
    - name: deploy
      promote:
        from: staging
        soak: 5s # An hour or a day is more usual.
      steps:
        - name: install
          run: scripts/install.sh ${{ artifacts.primary.imagePath }}/${{ artifacts.primary.tag }}
        - name: smoke test
          timeout: 30s
          run: scripts/smoke-api.sh
