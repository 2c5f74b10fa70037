"""One package a command, with its function in command.py and its report in report.py."""
