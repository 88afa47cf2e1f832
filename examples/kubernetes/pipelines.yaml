pipeline:
  name: rolling
  on: push
  stages:
    - service: web
      environment: example
---
pipeline:
  name: canary
  on: push
  stages:
    - service: api
      environment: example
      steps:
        - name: canary
          template: {uses: k8sCanaryDeployStep, with: {instances: 25, unit: percentage}}
        - name: smoke test
          run: kubectl exec deployment/api-canary -- wget -qO- 127.0.0.1:8080 | grep .
        - name: delete the canary
          template: {uses: k8sCanaryDeleteStep}
        - name: roll out
          template: {uses: k8sRollingDeployStep}
---
pipeline:
  name: blue-green
  on: push
  stages:
    - service: checkout
      environment: example
      steps:
        - name: deploy
          template: {uses: k8sBlueGreenDeployStep}
        - name: smoke test
          run: kubectl exec service/checkout-stage -- wget -qO- 127.0.0.1:8080 | grep .
        - name: swap
          template: {uses: k8sBlueGreenSwapServicesSelectorsStep}
