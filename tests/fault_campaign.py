"""Kill a worker, the flow or Ray at seeded random moments, and check that nothing is lost.

    python tests/fault_campaign.py --kills 50 --seed 1
    python tests/fault_campaign.py --sharded --kills 10

Each trial starts from an empty store. After its kills, the same command must end with the model
bits of an unbroken run, no repeated point on a curve, no run shown as running and no process left.
"""

import argparse
import random
import shutil
import sqlite3
import subprocess
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from pathlib import Path

import psutil
from commands import SMALL, Workplace, wait_until

COMMAND = ["run", "demo", *SMALL, "train.steps=60", "compute.threads=1"]
SHARDED = ["compute.workers=2", "compute.sharding=full"]
MOMENTS = ["download", "ingest", "clean", "vocab", "tokenize", "train", "checkpoint"]
MOMENTS += ["average", "evaluate", "register"]
# Processes by a part of their command line. Before Ray has started, the flow stands in for them.
VICTIMS = {
    "worker": ["ray::RayTrainWorker", "ray::Map"],
    "flow": ["cli.flow_process"],
    "command and flow": ["bin/attnflow", "cli.flow_process"],
    "raylet": ["raylet/raylet"],
    "gcs": ["gcs_server"],
}


class Campaign:
    def __init__(self, folder, *overrides):
        self.folder, self.command = Path(folder), [*COMMAND, *overrides]
        with Workplace(self.folder / "unbroken") as place:
            # Empty databases, made once: creating their tables is the slowest part of a first run.
            place.run("run", "demo", "name=empty", "--until", "download")
            self.empty = shutil.copytree(place.home, self.folder / "empty", ignore=_made_by_runs)
            self.unbroken = place.run(*self.command)
            self.bits = _bits(self.unbroken)

    def trial(self, name, kills):
        """`kills` holds (moment, share of the way through it, victim), in the pipeline's order."""
        with Workplace(self.folder / name) as place:
            shutil.copytree(self.empty, place.home)
            done = [self._kill(place, *kill) for kill in kills]
            result = place.run(*self.command)
            assert _bits(result) == self.bits, "the model differs"
            assert result["registered"] == "models:/demo/1"
            assert not place.processes(), "processes are left"
            _check_records(place, result["run_id"])
        shutil.rmtree(place.folder)
        return done

    def _kill(self, place, moment, share, victim):
        runs, process = len(place.records()), place.start(*self.command)
        stage = "train" if moment == "checkpoint" else moment

        def reached():
            records = place.records()[runs:]
            return process.poll() is not None or (records and stage in records[0]["stages"])

        def checkpoints():
            return set(place.home.glob("store/trajectories/*/weights/*"))

        wait_until(reached, every=0.01)
        if moment == "checkpoint":  # a new folder of weights is the start of a write
            wait_until(lambda: place.processes("ray::RayTrainWorker") or process.poll() is not None)
            time.sleep(share)
        targets = self._targets(place, victim)
        if moment == "checkpoint":
            before = checkpoints()
            wait_until(lambda: checkpoints() - before or process.poll() is not None, every=0.001)
        else:
            time.sleep(0.9 * share * self.unbroken["stages"][stage]["seconds"])
            targets = self._targets(place, victim)
        names = [_kill(target) for target in targets]
        hit = [*place.records()[-1]["stages"]][-1]
        try:
            process.communicate(timeout=300)
        except subprocess.TimeoutExpired:
            raise AssertionError(f"the command hangs after {names} died in {hit}") from None
        assert process.returncode in (0, 1, -9) and "Traceback" not in place.errors, place.errors
        where = moment if moment == "checkpoint" and hit == "train" else hit
        return (
            f"{'+'.join(filter(None, names)) or 'nothing'} in {where}: status {process.returncode}"
        )

    def _targets(self, place, victim):
        found = [(name, p) for name in VICTIMS[victim] for p in place.processes(name)[:1]]
        return found or [
            ("cli.flow_process", process) for process in place.processes("cli.flow_process")
        ]


def _kill(target):
    name, process = target
    with suppress(psutil.NoSuchProcess):
        process.kill()
        return name
    return None


def _made_by_runs(_, names):
    return {"runs", "store", "mlflow-artifacts", "server.json"} & set(names)


def _bits(result):
    return Path(result["model"], "model.safetensors").read_bytes()


def _check_records(place, run_id):
    def rows(database, query, *values):
        with closing(sqlite3.connect(place.home / database)) as connection:
            return connection.execute(query, values).fetchall()

    repeated = "select key, step from metrics group by run_uuid, key, step having count(*) > 1"
    assert not rows("mlflow.db", repeated), "a point is repeated"
    losses = "select step from metrics where run_uuid = ? and key = 'train/loss' order by step"
    assert [step for (step,) in rows("mlflow.db", losses, run_id)] == list(range(1, 61))
    assert not rows("mlflow.db", "select name from runs where status = 'RUNNING'")
    assert not rows("prefect/prefect.db", "select name from flow_run where state_type = 'RUNNING'")
    assert all(record["settled"] for record in place.records())


def draw(seed, kills, in_a_trial):
    """Trials that together visit every moment equally often."""
    generator = random.Random(seed)
    moments = (MOMENTS * kills)[:kills]
    generator.shuffle(moments)
    drawn = [(moment, generator.random(), generator.choice(list(VICTIMS))) for moment in moments]
    trials = [drawn[start : start + in_a_trial] for start in range(0, kills, in_a_trial)]
    return [sorted(trial, key=lambda kill: MOMENTS.index(kill[0])) for trial in trials]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=50)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--in-a-trial", type=int, default=1, help="kills before the run may finish")
    parser.add_argument("--jobs", type=int, default=1, help="trials at once")
    parser.add_argument("--sharded", action="store_true", help="shard the model over two workers")
    parser.add_argument("overrides", nargs="*", help="such as compute.workers=2")
    arguments = parser.parse_args()
    overrides = [*SHARDED, *arguments.overrides] if arguments.sharded else arguments.overrides
    campaign = Campaign(tempfile.mkdtemp(prefix="campaign-"), *overrides)

    def attempt(number, kills):
        try:
            print(f"{number:3} ok", "; ".join(campaign.trial(f"trial-{number}", kills)), flush=True)
        except AssertionError as error:
            print(f"{number:3} FAILED {kills}, in {campaign.folder}: {error!r}", flush=True)
            return False
        return True

    trials = draw(arguments.seed, arguments.kills, arguments.in_a_trial)
    with ThreadPoolExecutor(arguments.jobs) as pool:
        passed = list(pool.map(attempt, range(len(trials)), trials))
    print(f"{sum(passed)} passed, {passed.count(False)} failed")
    raise SystemExit(not all(passed))


if __name__ == "__main__":
    main()
