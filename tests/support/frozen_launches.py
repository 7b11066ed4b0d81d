"""A recorder that freezes all that a CUDA graph does: launches and arguments."""

from torch.utils._python_dispatch import TorchDispatchMode


class OnlyAllocations(TorchDispatchMode):
    """A replay would skip any op of torch's that does work, such as an upload."""

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        assert function.overloadpacket.__name__ == "empty" or function.is_view, function
        return function(*args, **(kwargs or {}))


class FrozenLaunches:
    def __init__(self):
        self.recording = None
        self.replays = 0

    def submit(self, launch):
        if self.recording is None:
            launch.run()
        else:
            self.recording.append(launch)

    def record(self, run):
        launches = self.recording = []
        with OnlyAllocations():
            output = run()
        self.recording = None

        def replay():
            self.replays += 1
            for launch in launches:
                launch.run()

        return output, replay
