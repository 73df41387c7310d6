"""What work that calls no model pays for sharing a process with rolecast.

Each workload is timed in a process without rolecast, and in one where a deployment is installed. The two take turns,
and the ratio is the median over the rounds. Times are the processor's, with that of child processes, as a busy machine
disturbs those less. The exit code is 1 if a workload takes over 1.2 times as long with us.

As in `timeit`, the garbage collector is off while a workload runs. `--gc` leaves it on, and the ratio then includes its
passes over the objects that rolecast has imported.

    python benchmarks/unrelated.py [--rounds 15] [--gc]
"""

import argparse
import asyncio
import gc
import multiprocessing
import queue
import resource
import socket
import statistics
import sys
import threading
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from multiprocessing.pool import ThreadPool

import httpx
import requests

MOST = 1.2
REPLY = b"HTTP/1.1 200 OK\r\ncontent-length: 2\r\n\r\n{}"


def queues(url):
    items = queue.Queue()
    for number in range(30_000):
        items.put(number)
        items.get()


def threads(url):
    for _ in range(600):
        thread = threading.Thread(target=int)
        thread.start()
        thread.join()


def thread_executor(url):
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(abs, range(4000)))


def thread_pool(url):
    with ThreadPool(2) as pool:
        pool.map(abs, range(500_000))


def process_executor(url):
    with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as pool:
        list(pool.map(abs, range(1000)))


def process_pool(url):
    with multiprocessing.get_context("fork").Pool(1) as pool:
        pool.map(abs, range(500_000))


def event_loop(url):
    async def main():
        await asyncio.gather(*(asyncio.sleep(0) for _ in range(4000)))
        await asyncio.gather(*(asyncio.to_thread(int) for _ in range(400)))

    asyncio.run(main())


def httpx_posts(url):
    with httpx.Client(verify=False, trust_env=False) as client:
        for _ in range(150):
            client.post(url, json={"item": 7})


def requests_posts(url):
    with requests.Session() as session:
        session.trust_env = False
        for _ in range(150):
            session.post(url, json={"item": 7})


WORKLOADS = [
    *(queues, threads, thread_executor, thread_pool, process_executor, process_pool),
    *(event_loop, httpx_posts, requests_posts),
]


def answer_requests(listener):
    """The least that a server can do, so that the client's time shows."""
    while True:
        connection, _ = listener.accept()
        with connection:
            while received := connection.recv(65536):
                if received.endswith(b"}"):
                    connection.sendall(REPLY)


def processor_time():
    usages = map(resource.getrusage, (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))
    return sum(usage.ru_utime + usage.ru_stime for usage in usages)


def time_workloads(orders, url, with_rolecast, collecting):
    if not collecting:
        gc.disable()
    if with_rolecast:
        import rolecast

        rolecast.use({"agent": rolecast.Model("small", price=rolecast.Price(1, 1))}).install()
    while (number := orders.recv()) is not None:
        gc.collect()
        started = processor_time()
        WORKLOADS[number](url)
        orders.send(processor_time() - started)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--rounds", type=int, default=15)
    parser.add_argument("--gc", action="store_true")
    options = parser.parse_args()
    listener = socket.create_server(("127.0.0.1", 0))
    threading.Thread(target=answer_requests, args=(listener,), daemon=True).start()
    url, spawn, pipes = f"http://127.0.0.1:{listener.getsockname()[1]}/orders", multiprocessing.get_context("spawn"), []
    for with_rolecast in (False, True):
        ours, theirs = spawn.Pipe()
        spawn.Process(target=time_workloads, args=(theirs, url, with_rolecast, options.gc)).start()
        pipes.append(ours)

    def seconds(pipe, number):
        pipe.send(number)
        return pipe.recv()

    ratios = []
    print(f"{'workload':18}{'without':>10}{'with':>10}{'ratio':>7}")
    for number, workload in enumerate(WORKLOADS):
        times = [[seconds(pipe, number) for pipe in pipes] for _ in range(options.rounds)]
        bare, hooked = map(statistics.median, zip(*times, strict=True))
        ratios.append(statistics.median(ours / theirs for theirs, ours in times))
        print(f"{workload.__name__:18}{bare * 1000:7.1f} ms{hooked * 1000:7.1f} ms{ratios[-1]:7.2f}")
    for pipe in pipes:
        pipe.send(None)
    return int(max(ratios) > MOST)


if __name__ == "__main__":
    sys.exit(main())
