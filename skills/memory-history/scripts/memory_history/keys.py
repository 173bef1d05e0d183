"""Asking the person at a terminal, for one key or for a line."""

from __future__ import annotations

import os
import sys

CTRL_C = "\x03"
END_OF_INPUT = ("", "\x04", "\x1a")  # a closed terminal, Ctrl-D, and Windows's Ctrl-Z

if sys.platform == "win32":
    import msvcrt

    def _pressed(prompt: str) -> str:
        while msvcrt.kbhit():
            msvcrt.getwch()
        print(prompt, end="", flush=True)
        key = msvcrt.getwch()
        return key + msvcrt.getwch() if key in "\0\xe0" else key  # an arrow is two characters

else:
    import termios
    import tty

    def _pressed(prompt: str) -> str:
        terminal = sys.stdin.fileno()
        usual = termios.tcgetattr(terminal)
        try:
            tty.setcbreak(terminal, termios.TCSAFLUSH)
            print(prompt, end="", flush=True)
            return os.read(terminal, 1024).decode(errors="replace")
        finally:
            termios.tcsetattr(terminal, termios.TCSAFLUSH, usual)


def ask_key(prompt: str) -> str:
    """One key, with no Enter. What was typed ahead is dropped, and a paste or an arrow comes whole, as no one key."""
    key = _pressed(prompt)
    if key == CTRL_C:
        raise KeyboardInterrupt
    if key in END_OF_INPUT:
        raise EOFError
    print(key if len(key) == 1 and key.isprintable() else "")
    return key


def ask_line(prompt: str) -> str:
    """Not `input`, which can miss a Ctrl-C that comes with its prompt."""
    print(prompt, end="", flush=True)
    if not (line := sys.stdin.readline()):
        raise EOFError
    return line.strip()
