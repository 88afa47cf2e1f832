service:
  name: web
  artifacts:
    primary: {type: docker, spec: {image: busybox, tag: 1.36}}
  manifests: [k8s/web]
  variables: {GREETING: welcome to the shop}
---
service:
  name: api
  artifacts:
    primary: {type: docker, spec: {image: busybox, tag: 1.36}}
  manifests:
    - {paths: [k8s/api], values: [values/api.yaml]}
  variables: {GREETING: tea is in stock}
---
service:
  name: checkout
  artifacts:
    primary: {type: docker, spec: {image: busybox, tag: 1.36}}
  manifests: [k8s/checkout]
  variables: {GREETING: your basket is empty}
