"""A program on a real pseudo-terminal, which is its controlling one, so that Ctrl-C and Tab act as for a person."""

import fcntl
import os
import select
import signal
import subprocess
import termios

PATIENCE = 60  # seconds of silence after which a test gives up


def _take_the_terminal():
    fcntl.ioctl(0, termios.TIOCSCTTY, 0)
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # a suite that is run in the background inherits it as ignored


class Terminal:
    def __init__(self, world, argv, env=None):
        self.ours, theirs = os.openpty()
        self.usual_modes = termios.tcgetattr(self.ours)
        self.screen, self.seen = "", 0
        self.process = subprocess.Popen(
            [str(word) for word in argv],
            cwd=world.repo,
            env={**world.env, **(env or {})},
            stdin=theirs,
            stdout=theirs,
            stderr=theirs,
            start_new_session=True,
            preexec_fn=_take_the_terminal,
        )
        os.close(theirs)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.wait()
        os.close(self.ours)

    def _read(self):
        assert select.select([self.ours], [], [], PATIENCE)[0], self.screen
        try:
            chunk = os.read(self.ours, 65536)
        except OSError:  # how Linux says that the other end has closed
            return False
        self.screen += chunk.decode(errors="replace")
        return bool(chunk)

    def until(self, text):
        """What is newly on the screen, up to and including a text."""
        while text not in self.screen[self.seen :]:
            assert self._read(), f"{text!r} never came:\n{self.screen}"
        start, self.seen = self.seen, self.screen.index(text, self.seen) + len(text)
        return self.screen[start : self.seen]

    def type(self, keys):
        os.write(self.ours, keys.encode())

    def finish(self):
        """The exit status, of a program that has left the terminal as it found it."""
        while self._read():
            pass
        assert "Traceback" not in self.screen, self.screen
        assert termios.tcgetattr(self.ours) == self.usual_modes
        return self.process.wait(PATIENCE)
