environment:
  name: preview
