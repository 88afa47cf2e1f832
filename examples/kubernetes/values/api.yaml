name: ${{ service.name }}
image: ${{ artifacts.primary.image }}
replicas: 4
pages:
  index.html: ${{ serviceVariables.GREETING }}
