import subprocess

from dqn.support.terminal import folded_command, prefixed, say


def test_a_command_that_a_job_prints_can_be_pasted(capsys):
    folder = "/a long/folder's name" * 8
    with prefixed("[#3] "):
        say(folded_command(["true", "&&", "echo", folder], indent=9))
    command = capsys.readouterr().out.removeprefix("[#3] ")
    pasted = subprocess.run(command, shell=True, capture_output=True, text=True)
    assert pasted.stdout == f"{folder}\n"
