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
