import json
import socket
import subprocess
import sys

import pytest
from torch.testing import assert_close

import gnrl

PROGRAM = """
import sys, torch, gnrl
from gnrl.training import trainer
from gnrl.training.distributed import join_team

directory = sys.argv[1]
torch.set_num_threads(1)
with join_team() as team:
    data = gnrl.load_data(directory + "/data.npz")
    # Each rank has its own checkpoint path, as on separate machines.
    settings = dict(updates=12, validations=3, team=team, checkpoint=f"{directory}/checkpoint{team.rank}")
    updates = []
    apply_update = trainer.apply_update

    def interrupt_sixth_update(*arguments):
        updates.append(None)
        if len(updates) == 6:
            raise KeyboardInterrupt
        return apply_update(*arguments)

    trainer.apply_update = interrupt_sixth_update
    try:
        gnrl.train(data, **settings)
    except KeyboardInterrupt:
        gnrl.train(data, **settings).save(f"{directory}/resumed{team.rank}")
    assert len(updates) == 6 + 8
    timed = gnrl.train(data, max_seconds=0.3, team=team)
    assert team.is_equal_on_all_ranks([row["update"] for row in timed.history])
    try:
        gnrl.train(data, updates=1, seed=team.rank, team=team)
    except ValueError as error:
        print(error)
"""


def run_torchrun(*arguments):
    command = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", "--master-addr=127.0.0.1"]
    result = subprocess.run(
        [*command, f"--master-port={find_free_port()}", *arguments],
        capture_output=True,
        text=True,
        timeout=240,
    )
    assert result.returncode == 0, result.stderr
    return result.stdout


def find_free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


@pytest.fixture
def train_single_process(episodes, tmp_path):
    data = episodes("pendulum-swingup")
    gnrl.save_data(tmp_path / "data.npz", data)
    return lambda validations: gnrl.train(data, updates=12, validations=validations).state_dict()


def test_two_resumed_processes_match_a_single_process(train_single_process, tmp_path):
    (tmp_path / "program.py").write_text(PROGRAM)
    output = run_torchrun(tmp_path / "program.py", tmp_path)
    first, second = (gnrl.load(tmp_path / f"resumed{rank}").state_dict() for rank in (0, 1))
    assert_close(first, second, atol=0, rtol=0)
    assert_close(first, train_single_process(3), atol=2e-3, rtol=0)
    assert [path.name for path in tmp_path.glob("checkpoint*")] == ["checkpoint0"]
    assert output.count("different data or settings") == 2


def test_distributed_train_command_saves_and_prints_once(train_single_process, tmp_path):
    command = f"train {tmp_path}/data.npz --updates 12 --out {tmp_path}/model --json"
    assert json.loads(run_torchrun("-m", "gnrl_experiments.cli.main", *command.split()))["updates"] == 12
    assert_close(gnrl.load(tmp_path / "model").state_dict(), train_single_process(20), atol=2e-3, rtol=0)
