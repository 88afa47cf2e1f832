freeze:
  name: stocktake
  environments: [wholesale]
  timezone: Europe/Berlin
  windows:
    - {cron: "0 3 * * SUN", duration: 2h}
    - {from: 2030-12-30 18:00, to: 2031-01-02 06:00}
