# CI sends {"tag": "1.10"} to /hooks/pipelines/preview. No secret is named, so it needs an API token.
pipeline:
  name: preview
  on:
    webhook:
      inputs:
        version: ${{ trigger.payload.tag }}
  inputs:
    version: {required: true, pattern: '\d+\.\d+'}
  service:
    ref: api
    artifacts:
      primary:
        type: custom
        spec:
          image: builds/api
          tag: ${{ inputs.version }}
  environment: preview
  stages:
    - name: deploy
      steps:
        - name: install
          run: scripts/install.sh ${{ artifacts.primary.imagePath }}/${{ artifacts.primary.tag }}
