environment:
  name: staging
  service_overrides:
    web:
      variables:
        TITLE: The corner shop (staging)
