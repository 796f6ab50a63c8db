"""The batch scripts on a real SLURM cluster of two nodes."""

import csv
import os
import re
import subprocess
from contextlib import ExitStack

import psutil
import pytest

from support.jobs import wait_until
from support.machines import (
    MPI_LAUNCHERS,
    assert_matches_simulator,
    create_virtual_hosts,
    get_environment_variables,
    load_report,
)
from support.processes import REPOSITORY_ROOT

SLURM_CONFIG_TEMPLATE = """
ClusterName=test
SlurmctldHost=slurm0
SlurmUser=root
AuthInfo=socket={directory}/munge.socket
StateSaveLocation={directory}/state
SlurmctldPidFile={directory}/slurmctld.pid
SlurmdPidFile={directory}/%n.pid
SlurmdSpoolDir={directory}/%n
SlurmdLogFile={directory}/%n-steps.log
TmpFS={directory}/%n
MailProg=/bin/true
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SchedulerParameters=sched_interval=1,batch_sched_delay=0
SlurmdParameters=config_overrides
MessageTimeout=60
NodeName=slurm[0-1] CPUs=2
PartitionName=all Nodes=ALL Default=YES
"""
FINAL_STATES = {"COMPLETED", "FAILED", "CANCELLED", "TIMEOUT", "NODE_FAIL"}
TRAIN_SCRIPT = REPOSITORY_ROOT / "launch/train.sbatch"
SWEEP_SCRIPT = REPOSITORY_ROOT / "launch/sweep.sh"

# Appends the agent count, and whether MPI was imported, to the file that its argument names.
FIT_SCRIPT = """
import sys, numpy, dgd_mpi
rows = numpy.random.default_rng(0).normal(size=(40, 2))
run = dgd_mpi.fit(rows, rows[:, 0], features="linear", iterations=3, no_calibration=True)
with open(sys.argv[1], "a") as file:
    print(run.report["agents"], "mpi4py.MPI" in sys.modules, file=file)
"""
TRAIN_COMMAND = "dgd-mpi train --iterations 2 --no-calibration"
# Leaves random bytes in freed blocks of many sizes, which later allocations reuse.
DIRTY_HEAP_CODE = (
    "import os; blocks = [os.urandom(size) for size in (600, 1100, 4200, 9000, 70000) * 600]; del blocks[::2]"
)

# An interactive step gets the cluster's default plugin, whether or not it matches the library.
parametrize_plugin = pytest.mark.parametrize(
    ("library", "plugin"), [("mpich", "pmi2"), ("mpich", "pmix"), ("openmpi", "pmix"), ("site", "pmi2")]
)


class SlurmCluster:
    """A client, on `host`, of the cluster whose configuration is in `directory`."""

    def __init__(self, host, directory):
        self.host = host
        self.env = {"SLURM_CONF": str(directory / "slurm.conf")}

    def run_command(self, *command, env=None, **options):
        return self.host.run_command(*command, env=self.env | (env or {}), **options).stdout

    def submit_job(self, working_directory, library, launcher, *flags):
        """Submit launch/train.sbatch with the train `flags`, and return the job id."""
        env = get_environment_variables(library) | {"DGD_MPI_LAUNCHER": launcher}
        sbatch_flags = "--parsable", "--nodes", 2, "--ntasks", 3, "--time", 20, "--output", "log"
        return self.run_command("sbatch", *sbatch_flags, TRAIN_SCRIPT, *flags, cwd=working_directory, env=env).strip()

    def get_job_info(self, job_id):
        return dict(re.findall(r"(\w+)=(\S*)", self.run_command("scontrol", "show", "job", job_id)))

    def get_job_state(self, job_id):
        return self.get_job_info(job_id)["JobState"]

    def wait_for_job(self, job_id):
        """Wait until the job has a final state, and return its information."""
        wait_until(lambda: self.get_job_state(job_id) in FINAL_STATES, f"job {job_id} to end", 300)
        return self.get_job_info(job_id)

    def wait_for_requeue(self, job_id):
        wait_until(lambda: self.get_job_state(job_id) in FINAL_STATES | {"PENDING"}, "the requeue")

    def restart_job(self, job_id):
        """Start a requeued job without SLURM's delay of two minutes."""
        # SLURM rejects a restart in the same second as the stop, or while the old step is running.
        wait_until(lambda: not has_running_steps(), "the old step to end")
        self.run_command("scontrol", "update", f"jobid={job_id}", "StartTime=now+2")


def has_running_steps():
    return any(process.info["name"] == "slurmstepd" for process in psutil.process_iter(["name"]))


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    directory = tmp_path_factory.mktemp("slurm")
    (directory / "slurm.conf").write_text(SLURM_CONFIG_TEMPLATE.format(directory=directory))
    (directory / "cgroup.conf").write_text("CgroupPlugin=cgroup/v1\n")
    (directory / "munge.key").touch(0o600)
    (directory / "munge.key").write_bytes(os.urandom(128))
    munge_flags = [f"--{file_type}-file={directory}/munge.{file_type}" for file_type in ("key", "pid", "seed")]
    with create_virtual_hosts(directory, "slurm", subnet_index=3, host_count=2) as nodes, ExitStack() as daemons:
        cluster = SlurmCluster(nodes[0], directory)

        def start_daemon(node, *command):
            log_path = directory / f"{node.name}-{command[0]}.log"
            daemons.enter_context(node.run_daemon(log_path, *command, env=cluster.env))

        start_daemon(nodes[0], "munged", "--foreground", "--force", f"--socket={directory}/munge.socket", *munge_flags)
        wait_until((directory / "munge.socket").exists, "munged")
        start_daemon(nodes[0], "slurmctld", "-D")
        for node in nodes:
            (directory / node.name).mkdir()
            start_daemon(node, "slurmd", "-D", "-N", node.name)
        wait_until(
            lambda: cluster.run_command("sinfo", "-ho", "%D %T", status=None) == "2 idle\n",
            f"idle nodes; see {directory}",
        )
        yield cluster


@pytest.fixture(autouse=True)
def cancel_remaining_jobs(cluster):
    yield
    cluster.run_command("scancel", "--user", "root")


@pytest.mark.parametrize(
    ("library", "launcher"),
    [
        pytest.param("mpich", "srun --mpi=pmi2", id="mpich-srun"),
        pytest.param("openmpi", "srun --mpi=pmix", id="openmpi-srun"),
        pytest.param("site", "srun --mpi=pmix", id="site-srun"),
        *(pytest.param(library, launcher, id=f"{library}-mpiexec") for library, launcher in MPI_LAUNCHERS.items()),
    ],
)
def test_signalled_job_matches_simulator_after_requeue(cluster, library, launcher, tmp_path):
    flags = "--iterations", 150, "--topology", "path", "--save-iterates", "--no-calibration"
    # With its evaluation steps and checkpoints, the job waits for over 800 delays, so the signal has 5 s to arrive.
    job_id = cluster.submit_job(tmp_path, library, launcher, *flags, "--delay", 0.007, "--checkpoint-every", 0.2)
    output_directory = tmp_path / f"runs/slurm-{job_id}"
    checkpoint_path = output_directory / "checkpoint.npz"
    log_path = tmp_path / "log"
    wait_until(lambda: checkpoint_path.exists() or cluster.get_job_state(job_id) in FINAL_STATES, "a checkpoint")
    cluster.run_command("scancel", "--batch", "--signal", "USR1", job_id, status=None)
    cluster.wait_for_requeue(job_id)
    assert cluster.get_job_info(job_id)["Restarts"] == "1", log_path.read_text()
    assert not (output_directory / "report.json").exists()
    cluster.restart_job(job_id)
    assert cluster.wait_for_job(job_id)["JobState"] == "COMPLETED", log_path.read_text()
    assert re.search(r"stopped on SIGUSR1 after (\d+) .*Resuming .* iteration \1\n", log_path.read_text(), re.DOTALL)
    assert {site["host"] for site in load_report(output_directory)["sites"]} == {"slurm0", "slurm1"}
    assert_matches_simulator(output_directory, flags, tmp_path)


@pytest.mark.parametrize(("library", "plugin"), [("mpich", "none"), ("mpich", "pmix"), ("openmpi", "pmi2")])
def test_job_with_wrong_plugin_fails_without_requeue(cluster, library, plugin, tmp_path):
    job_info = cluster.wait_for_job(cluster.submit_job(tmp_path, library, f"srun --mpi={plugin}"))
    assert (job_info["JobState"], job_info["Restarts"], job_info["ExitCode"]) == ("FAILED", "0", "2:0")
    assert "the launcher does not belong to this library" in (tmp_path / "log").read_text()
    assert not (tmp_path / "runs").exists()


def test_srun_job_fails_when_rank_is_killed(cluster, tmp_path):
    flags = "--iterations", 10**8, "--delay", 0.01, "--checkpoint-every", 0.2, "--stall-timeout", 0, "--out", "run"
    job_id = cluster.submit_job(tmp_path, "mpich", "srun --mpi=pmi2", *flags)
    wait_until((tmp_path / "run/checkpoint.npz").exists, "a checkpoint")
    processes = psutil.process_iter(["environ"])  # only those in the PID namespace of run.sh
    (rank_process,) = (process for process in processes if (process.info["environ"] or {}).get("PMI_RANK") == "2")
    rank_process.kill()
    job_info = cluster.wait_for_job(job_id)
    assert (job_info["JobState"], job_info["Restarts"]) == ("FAILED", "0")


def test_sweep_writes_speedup_plot(cluster, tmp_path):
    command = SWEEP_SCRIPT, "my sweep", "1,2,4", "--time", 10, "--", "--iterations", 7
    stdout = cluster.run_command(*command, cwd=tmp_path, env=get_environment_variables("mpich"))
    plot_job_id = re.search(r"job (\d+)", stdout)[1]
    sweep_directory = tmp_path / "my sweep"
    plot_job_state = cluster.wait_for_job(plot_job_id)["JobState"]
    assert plot_job_state == "COMPLETED", [path.read_text() for path in sweep_directory.glob("*.log")]
    reports = [load_report(sweep_directory / f"ranks-{rank_count}") for rank_count in (1, 2, 4)]
    assert [(report["agents"], report["iterations"]) for report in reports] == [(1, 7), (2, 7), (4, 7)]
    assert (sweep_directory / "speedup.png").read_bytes().startswith(b"\x89PNG")
    assert len(list(csv.DictReader((sweep_directory / "speedup.csv").read_text().splitlines()))) == 3


def test_signalled_last_sweep_task_requeues_only_itself(cluster, tmp_path):
    flags = "--iterations", 300, "--delay", 0.015, "--checkpoint-every", 0.2
    command = SWEEP_SCRIPT, "sweep", "1,2", "--time", 10, "--", *flags
    stdout = cluster.run_command(*command, cwd=tmp_path, env=get_environment_variables("mpich"))
    array_id, plot_job_id = re.findall(r"(?:array|job) (\d+)", stdout)
    first_task_id, last_task_id = f"{array_id}_0", f"{array_id}_1"
    wait_until((tmp_path / "sweep/ranks-2/checkpoint.npz").exists, "the last task's checkpoint")
    assert cluster.get_job_info(last_task_id)["JobId"] == array_id
    cluster.run_command("scancel", "--batch", "--signal", "USR1", last_task_id)
    cluster.wait_for_requeue(last_task_id)
    assert [cluster.get_job_info(task_id)["Restarts"] for task_id in (first_task_id, last_task_id)] == ["0", "1"]
    cluster.restart_job(last_task_id)
    plot_job_state = cluster.wait_for_job(plot_job_id)["JobState"]
    assert plot_job_state == "COMPLETED", [path.read_text() for path in tmp_path.glob("sweep/*.log")]


def test_mpich_starts_under_srun_with_dirty_heap(cluster, tmp_path):
    (tmp_path / "fit.py").write_text(FIT_SCRIPT.replace("rows = ", f"{DIRTY_HEAP_CODE}\nrows = ", 1))
    command = "srun", "--mpi=pmi2", "--nodes", 2, "--ntasks", 3, "python", "fit.py", "parallel.txt"
    cluster.run_command(*command, cwd=tmp_path, env=get_environment_variables("mpich"), timeout=30)
    assert (tmp_path / "parallel.txt").read_text() == "3 True\n" * 3


@parametrize_plugin
def test_interactive_shell_is_not_treated_as_launcher(cluster, library, plugin, tmp_path):
    (tmp_path / "fit.py").write_text(FIT_SCRIPT)
    matching_plugin = "pmi2" if library == "mpich" else "pmix"
    (tmp_path / "commands.sh").write_text(f"""
        [[ $SLURM_PROCID == 0 ]] || exit 0  # the shells of the other tasks have no terminal, and exit
        python fit.py serial.txt
        dgd-mpi doctor
        {TRAIN_COMMAND} --simulate 3 --out simulated
        {TRAIN_COMMAND} --out single
        SLURM_OVERLAP=1 {MPI_LAUNCHERS[library]} -n 3 {TRAIN_COMMAND} --out launched
        srun --overlap --mpi={matching_plugin} -n 2 python fit.py parallel.txt
        sbatch --wait --ntasks 1 --wrap '{TRAIN_COMMAND} --simulate 4 --out submitted'
        exit 0
    """)
    command = "script", "-qec", f"srun --mpi={plugin} --ntasks 3 --pty bash --norc -i commands.sh", "/dev/null"
    env = get_environment_variables(library)
    terminal_output = cluster.run_command(*command, cwd=tmp_path, env=env, stdin=subprocess.PIPE, timeout=120)
    agent_counts = {path.parent.name: load_report(path.parent)["agents"] for path in tmp_path.glob("*/report.json")}
    assert agent_counts == {"simulated": 3, "single": 1, "launched": 3, "submitted": 4}, terminal_output
    assert "started a test job of 2 ranks" in terminal_output
    assert (tmp_path / "serial.txt").read_text() == "1 False\n"
    assert (tmp_path / "parallel.txt").read_text() == "2 True\n" * 2


@parametrize_plugin
def test_single_task_step_runs_consecutive_programs(cluster, library, plugin, tmp_path):
    (tmp_path / "fit.py").write_text(FIT_SCRIPT)
    script = f"python fit.py serial.txt; {TRAIN_COMMAND} --out first; {TRAIN_COMMAND} --out second"
    command = "srun", f"--mpi={plugin}", "--ntasks", 1, "bash", "-ec", script
    cluster.run_command(*command, cwd=tmp_path, env=get_environment_variables(library))
    assert (tmp_path / "serial.txt").read_text() == "1 False\n"
    assert [load_report(tmp_path / name)["agents"] for name in ("first", "second")] == [1, 1]
