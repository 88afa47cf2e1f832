environment:
  name: example
  drift: heal
  infrastructures:
    - namespace: belay-example
