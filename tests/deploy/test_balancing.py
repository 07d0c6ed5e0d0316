"""Three servers share a resident model's calls, and one is killed in the middle of them."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager

import pytest

import neonrpc
from arrays import assert_same_bits
from servers import Server, accepts, free_port, running, wait_for

NGINX = """
daemon off; master_process off; pid nginx.pid; error_log stderr emerg;
events {{}}
http {{
  access_log off; client_body_temp_path .; proxy_temp_path .;
  fastcgi_temp_path .; uwsgi_temp_path .; scgi_temp_path .;
  upstream boards {{ {servers} }}
  server {{
    listen 127.0.0.1:{port} http2;
    client_max_body_size 0;
    location / {{ grpc_pass grpc://boards; }}
  }}
}}
"""


@contextmanager
def round_robin(addresses, folder):
    yield addresses


@contextmanager
def nginx(addresses, folder):
    port, servers = free_port(), " ".join(f"server {address};" for address in addresses)
    (folder / "nginx.conf").write_text(NGINX.format(servers=servers, port=port))
    with running("/usr/sbin/nginx", "-p", folder, "-c", "nginx.conf", "-e", "stderr"):
        wait_for(lambda: accepts(port))
        yield f"127.0.0.1:{port}"


@pytest.mark.parametrize("balancer", [round_robin, nginx])
def test_no_call_fails_and_no_result_is_wrong(balancer, random, tmp_path):
    layer = neonrpc.Sequential(neonrpc.Dense(random(300, 64)), random.gru(64, 32))
    # The last goes in chunks.
    inputs = [random(steps, 300) for steps in (1, 7, 50, 1000)]
    stop = threading.Event()

    def keep_calling(x):
        expected = neonrpc.local().load(layer)(x)[0]
        while not stop.is_set():
            assert_same_bits(model(x)[0], expected)

    def serve_more(servers):
        def served(server):
            return server.metric("requests_total", kernel="model", code="OK") or 0

        for server in servers:
            goal = served(server) + 100
            wait_for(lambda s=server, n=goal: served(s) > n or any(c.done() for c in callers), 60)

    with ExitStack() as stack:
        servers = [stack.enter_context(Server()) for _ in range(3)]
        target = stack.enter_context(balancer([server.address for server in servers], tmp_path))
        model = stack.enter_context(neonrpc.connect(target)).load(layer)
        pool = stack.enter_context(ThreadPoolExecutor())
        stack.callback(stop.set)
        callers = [pool.submit(keep_calling, x) for x in inputs]
        serve_more(servers)
        servers[0].process.kill()
        serve_more(servers[1:])
        stop.set()
        for caller in callers:
            caller.result()
