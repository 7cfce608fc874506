# An example. The rules need Prometheus 2.42 or later, and a scrape at least once a minute.

global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files: [rules.yml]

scrape_configs:
  # One job for each installation, with a name that begins with `weir`.
  - job_name: weir
    # A copy of `admin-token` in the data directory. Give a cluster's nodes the same `admin_token`.
    authorization:
      credentials_file: /etc/prometheus/weir-admin-token
    static_configs:
      # The admin listener of every node. Workers have none.
      - targets: ["127.0.0.1:8001"]
