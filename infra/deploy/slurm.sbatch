#!/bin/bash
# A run that saves its work before the job's time is up, and queues itself again until it is done.
# With attnflow on PATH, and from a folder that every node sees:
#
#   sbatch slurm.sbatch wmt14-en-de-base [key=value ...]
#   sbatch --nodes=4 slurm.sbatch wmt14-en-de-large-batch
#
# It takes only what it was given, on free ports and in folders of its own, so it can share a node.
#
#SBATCH --job-name=attnflow
#SBATCH --nodes=1
#SBATCH --ntasks-per-node=1
#SBATCH --gpus-per-node=4
#SBATCH --cpus-per-task=16
#SBATCH --mem=64G
#SBATCH --time=04:00:00
#SBATCH --signal=B:USR1@300
#SBATCH --requeue
#SBATCH --no-kill
#SBATCH --open-mode=append
set -euo pipefail

readonly STOPPED=75 # attnflow's status when it has saved its work and is not done
readonly RESULT=slurm-$SLURM_JOB_ID.json RUN_NAME=slurm-$SLURM_JOB_ID.run
export LOKY_MAX_CPU_COUNT=$SLURM_CPUS_PER_TASK # a local Ray takes no more CPUs than this
unset RAY_ADDRESS

# shellcheck disable=SC2317,SC2329 # srun calls it
ray_node() {
    local folder role=(--address="$HEAD:$PORT")
    if ((SLURM_PROCID == 0)); then
        role=(--head --node-ip-address="$HEAD" --port="$PORT" --include-dashboard=false)
    fi
    folder=$(mktemp -d "/tmp/attnflow-$SLURM_JOB_ID-XXXX")
    # Ray's head asks three clouds' metadata services where it is, unless it finds this at home.
    echo '{}' >"$folder/ray_bootstrap_config.yaml"
    export AWS_CONFIG_FILE=${AWS_CONFIG_FILE:-$HOME/.aws/config}
    export AWS_SHARED_CREDENTIALS_FILE=${AWS_SHARED_CREDENTIALS_FILE:-$HOME/.aws/credentials}
    export XDG_CACHE_HOME=${XDG_CACHE_HOME:-$HOME/.cache}
    PYTHONUSERBASE=$(python -c 'import site; print(site.getuserbase())')
    export PYTHONUSERBASE
    # Ray opens its --temp-dir to everybody, so that lies inside the private folder.
    # Slurm sends SIGTERM to every process, and Ray has to outlive that while the run saves.
    HOME=$folder exec python -c 'import os, signal, sys
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])
os.execvp("ray", sys.argv[1:])' ray start --block "${role[@]}" \
        --temp-dir="$folder/ray" --num-cpus="$SLURM_CPUS_PER_TASK" --object-store-memory=268435456 \
        --min-worker-port=0 --max-worker-port=0 --dashboard-agent-listen-port=0
}

start_ray() {
    # The address of this host's name, unless that stands for loopback, as it does on Debian.
    HEAD=$({ hostname --ip-address || true; hostname --all-ip-addresses; } |
        awk -v RS='[ \n]' '/^[0-9.]+$/ && !/^127\./ && !seen++')
    PORT=$(python -c 'from attnflow.infra.processes import free_port; print(free_port())')
    RAY_AUTH_TOKEN=$(python -c 'import secrets; print(secrets.token_hex())')
    export HEAD PORT RAY_AUTH_TOKEN RAY_AUTH_MODE=token RAY_worker_niceness=0
    export RAY_USAGE_STATS_ENABLED=0 RAY_USAGE_STATS_REPORT_URL=off
    export -f ray_node
    srun --overlap --no-kill --kill-on-bad-exit=0 --wait=0 --cpus-per-task="$SLURM_CPUS_PER_TASK" \
        bash -c ray_node &
    step=$!
    export RAY_ADDRESS=$HEAD:$PORT
    timeout 300 python -c "
import ray, time
ray.init()
while len(ray.nodes()) < $SLURM_JOB_NUM_NODES: time.sleep(1)"
}

stop_ray() {
    kill "$step" && wait "$step" || true # srun kills its tasks
    srun --overlap bash -c "rm -rf /tmp/attnflow-$SLURM_JOB_ID-*" || true
}

# On one node attnflow starts a Ray of its own, on loopback.
if ((SLURM_JOB_NUM_NODES > 1)); then start_ray; fi

if [[ -s $RUN_NAME ]]; then
    attnflow retry "$(<"$RUN_NAME")" --json >"$RESULT" &
else
    attnflow run "$@" --json >"$RESULT" &
fi
run=$!

# USR1 says that time is short. After a TERM, it is Slurm that decides: it requeues a job that it
# has preempted, and one that was cancelled has to stay so.
requeue=true
trap 'kill "$run"' USR1
trap 'requeue=false; kill "$run"' TERM
while kill -0 "$run" 2>/dev/null; do wait "$run" || true; done # a trap interrupts `wait`
status=0
wait "$run" || status=$?
trap "" USR1 TERM # requeueing sends a TERM
if ((SLURM_JOB_NUM_NODES > 1)); then stop_ray; fi

if ((status == STOPPED)); then
    sed -n 's/.*attnflow retry \([^"]*\).*/\1/p' "$RESULT" >"$RUN_NAME"
    if $requeue; then scontrol requeue "$SLURM_JOB_ID"; fi
else
    rm -f "$RUN_NAME"
fi
exit "$status"
