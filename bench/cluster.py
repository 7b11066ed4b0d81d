"""Two Ray nodes on loopback: the same replies as one server, a killed replica, and throughput."""

import argparse
import http.client
import json
import os
import socket
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import yaml

from bench.servers import STATEROOM, Server, launch

CONFIG = Path(__file__).parents[1] / "deploy/ray-serve.yaml"
PROMPTS = [f"Story number {number}:" for number in range(16)]


def seeded(server: Server) -> list[object]:
    def ask(prompt: str) -> object:
        return server.post("/v1/completions", prompt=prompt, seed=1, logprobs=1)["choices"]

    with ThreadPoolExecutor(8) as pool:
        return list(pool.map(ask, PROMPTS))


def call(server: Server, path: str, body: object, **headers: str) -> tuple[int, bytes]:
    with server.connect() as connection:
        connection.request(
            "POST", path, json.dumps(body), {k.replace("_", "-"): v for k, v in headers.items()}
        )
        response = connection.getresponse()
        try:
            return response.status, response.read()
        except http.client.IncompleteRead as fault:
            return response.status, fault.partial + b"\nconnection broken"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    model = parser.parse_args().model
    with launch(*STATEROOM, model) as lone:
        alone = seeded(lone)

    # The second variable makes Ray bind to loopback on every system.
    os.environ.update(RAY_USAGE_STATS_ENABLED="0", RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0")
    import ray
    from ray import serve
    from ray.cluster_utils import Cluster

    from gateway.cluster import application

    with socket.create_server(("127.0.0.1", 0)) as probe:
        server = Server(SimpleNamespace(), probe.getsockname()[1])
    node = {"num_cpus": 1, "node_ip_address": "127.0.0.1", "object_store_memory": 2**27}
    cluster = Cluster(initialize_head=True, head_node_args=node | {"include_dashboard": False})
    cluster.add_node(**node)
    try:
        ray.init(cluster.address, log_to_driver=False, _node_ip_address="127.0.0.1")
        serve.start(
            proxy_location="HeadOnly", http_options={"host": "127.0.0.1", "port": server.port}
        )
        options = yaml.safe_load(CONFIG.read_text())["applications"][0]["deployments"][0]

        def deploy(replicas: int, **settings: object) -> None:
            serve.delete("default")
            app = application(
                {"models": [model], "cache_memory": "2GiB", **settings},
                **options | {"num_replicas": replicas},
            )
            serve.run(app)

        for replicas in (1, 2):
            deploy(replicas)
            print(f"{replicas} replicas give the lone server's replies: {seeded(server) == alone}")
            print(
                f"  {server.total_rate(PROMPTS, 48):.0f} tokens a second in 16 streams", flush=True
            )

        body = {"prompt": "A long preface. " * 30, "max_tokens": 1}
        turns = [
            json.loads(call(server, "/v1/completions", body, x_session_id="a")[1]) for _ in range(8)
        ]
        print(
            "Cached tokens in one session:",
            [t["usage"]["prompt_tokens_details"]["cached_tokens"] for t in turns],
        )
        first = server.post("/v1/responses", input="Hi", max_output_tokens=1)["id"]
        print(
            "previous_response_id:",
            call(server, "/v1/responses", {"input": "a", "previous_response_id": first}),
        )

        long = {"prompt": "a", "max_tokens": 200, "ignore_eos": True, "stream": True}
        with ThreadPoolExecutor(8) as pool:
            streams = [pool.submit(call, server, "/v1/completions", long) for _ in range(8)]
            time.sleep(1.5)
            actors = ray.util.list_named_actors(all_namespaces=True)
            ray.kill(
                ray.get_actor(**next(a for a in actors if a["name"].startswith("SERVE_REPLICA")))
            )
            endings = [stream.result()[1].strip().rpartition(b"\n")[2][:30] for stream in streams]
        print(
            "After a kill, streams end with:", {ending: endings.count(ending) for ending in endings}
        )
        print("New requests give the same replies:", seeded(server) == alone, flush=True)

        deploy(1, api_key=["sesame"], max_queue=1)
        key, short = {"x_api_key": "sesame"}, {"prompt": "a", "max_tokens": 1}
        statuses = [call(server, "/v1/completions", short)[0]]
        with server.connect() as holder:
            holder.request(
                "POST",
                "/v1/completions",
                json.dumps(long | {"max_tokens": 5000}),
                {"x-api-key": "sesame"},
            )
            with holder.getresponse() as response:
                response.readline()
                statuses.append(call(server, "/v1/completions", short, **key)[0])
        time.sleep(1)
        print(
            "No key, a full queue, after a disconnect:",
            [*statuses, call(server, "/v1/completions", short, **key)[0]],
        )
    finally:
        serve.shutdown()
        ray.shutdown()
        cluster.shutdown()


if __name__ == "__main__":
    main()
