# serve run deploy/ray-serve.yaml
http_options:
  host: 127.0.0.1
  port: 8000

applications:
  - name: stateroom
    import_path: gateway.cluster:build
    args:
      models: [HuggingFaceTB/SmolLM2-360M-Instruct]
      host: 127.0.0.1  # keep it equal to the one above: any other address then needs api_key
    deployments:
      - name: Stateroom
        num_replicas: 2
        ray_actor_options:
          num_cpus: 1  # the replica's threads; add num_gpus: 1 for a card
        request_router_config:
          # Requests with the same x-session-id header go to the replica that holds their prefix.
          request_router_class: ray.serve.experimental.consistent_hash_router:ConsistentHashRouter
