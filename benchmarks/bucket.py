"""Inspects 2,000 objects in an S3 server on loopback: plainly, and then through a local Dask
cluster, one of whose workers is killed midway. Also counts what one large object costs.

It needs torch, moto[server] and the extras `remote` and `dask`.
"""

import argparse
import io
import json
import logging
import os
import signal
import subprocess
import sys
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import boto3
import torch
from distributed import LocalCluster
from moto.moto_server.werkzeug_app import create_backend_app
from werkzeug.serving import make_server

BUCKET = "checkpoints"
INSPECT = [sys.executable, "-m", "ckptdoctor", "inspect", "--target", "torch==2.6.0,python==3.12"]


def start_server(answers: list[int]) -> None:
    """Points this process and its children at it. `answers` gets the size of each answer."""
    backend = create_backend_app("s3")

    def application(request, start):
        body = b"".join(backend(request, start))
        answers.append(len(body))
        return [body]

    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    server = make_server("127.0.0.1", 0, application, threaded=True)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    for name in [name for name in os.environ if name.startswith(("AWS_", "FSSPEC_"))]:
        del os.environ[name]
    os.environ.update(
        AWS_ENDPOINT_URL=f"http://127.0.0.1:{server.server_port}",
        AWS_ACCESS_KEY_ID="dummy",
        AWS_SECRET_ACCESS_KEY="dummy",
        AWS_DEFAULT_REGION="us-east-1",
        AWS_EC2_METADATA_DISABLED="true",
        AWS_CONFIG_FILE=os.devnull,
        AWS_SHARED_CREDENTIALS_FILE=os.devnull,
        NO_PROXY="127.0.0.1",
    )


def content(number: int) -> bytes:
    """No two are alike. Of five, one holds a class, one is cut short and one is a legacy file."""
    value = {"weight": torch.full((number + 1,), 0.5), "step": number}
    if number % 5 == 1:
        value["arguments"] = argparse.Namespace(seed=number)
    torch.save(value, buffer := io.BytesIO(), _use_new_zipfile_serialization=number % 5 != 3)
    return buffer.getvalue()[: -100 if number % 5 == 2 else None]


def inspect(*arguments: str, kill: tuple[int, int] | None = None) -> list[str]:
    """The lines that it prints. `kill` is a number of lines, and the process to kill after them."""
    start, lines = time.perf_counter(), []
    with subprocess.Popen([*INSPECT, "--jsonl", *arguments], stdout=subprocess.PIPE) as run:
        for line in run.stdout:
            lines.append(line.decode())
            if kill and len(lines) == kill[0]:
                os.kill(kill[1], signal.SIGKILL)
    verdicts = [json.loads(line)["verdict"] for line in lines]
    tally = ", ".join(f"{verdicts.count(v):,} {v}" for v in sorted(set(verdicts)))
    print(f"  {tally}; exit {run.returncode}; {time.perf_counter() - start:.1f} s")
    return lines


def one_large_object(client, answers: list[int]) -> None:
    print("One object of 1 GiB:")
    with tempfile.TemporaryDirectory() as folder:
        path = os.path.join(folder, "weights.pt")
        torch.save({f"layers.{n}.weight": torch.ones(2**28 // 300) for n in range(300)}, path)
        client.upload_file(path, BUCKET, "weights.pt")
    answers.clear()
    inspect(f"s3://{BUCKET}/weights.pt")
    print(f"  {len(answers)} requests, {sum(answers):,} bytes")
    client.delete_object(Bucket=BUCKET, Key="weights.pt")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--objects", type=int, default=2000)
    count, answers = parser.parse_args().objects, []
    start_server(answers)
    client = boto3.client("s3")
    client.create_bucket(Bucket=BUCKET)
    one_large_object(client, answers)

    def put(number: int) -> None:
        client.put_object(Bucket=BUCKET, Key=f"runs/{number:05}.pt", Body=content(number))

    with ThreadPoolExecutor(4) as threads:
        list(threads.map(put, range(count)))
    print(f"{count:,} objects, in a plain run:")
    plain = inspect(f"s3://{BUCKET}/runs")
    with LocalCluster(
        n_workers=2, threads_per_worker=2, host="127.0.0.1", dashboard_address=None
    ) as cluster:
        print(f"On a cluster of two workers, with one killed after {count // 3:,} results:")
        kill = count // 3, next(iter(cluster.workers.values())).pid
        spread = inspect(f"s3://{BUCKET}/runs", "--scheduler", cluster.scheduler_address, kill=kill)
    if spread != plain or len(plain) != count:
        sys.exit("The results differ.")
    print("The results are the same, byte for byte.")


if __name__ == "__main__":
    main()
