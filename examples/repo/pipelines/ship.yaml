pipeline:
  name: ship
  on: push
  service:
    items: [api, web]
  environment:
    sequential: true
    items: [staging, production]
  stages:
    - name: deploy
      steps:
        - name: install
          run: scripts/install.sh ${{ artifacts.primary.imagePath }}/${{ artifacts.primary.tag }}
        - name: smoke test
          timeout: 30s
          run: scripts/smoke-${{ service.name }}.sh
        - name: watch
          verify:
            duration: 1s
            interval: 100ms
            mode: threshold
            health_sources:
              - {name: milliseconds, script: scripts/time-smoke.sh, max: 5000}
