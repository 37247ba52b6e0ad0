"""Checks a server's tokenwire counters."""


class Audit:
    def __init__(self, server, mode):
        self._server = server
        self._mode = mode
        self.junk_sent = 0

    def stats(self):
        from tokenwire._stats import read_stats

        return read_stats(self._server.stats_dir)

    def dropped(self):
        return sum(process.dropped for process in self.stats())

    def native_events(self):
        return sum(process.native_events for process in self.stats())

    def assert_clean(self):
        """No pickle was met, no request was failed, and only the test's own junk was dropped."""
        stats = self.stats()
        assert stats, "no process used tokenwire"
        assert {process.mode for process in stats} == {self._mode}
        assert [process for process in stats if process.failed] == []
        if self._mode == "native":
            assert [process for process in stats if process.pickles] == []
        assert self.dropped() == self.junk_sent, stats

    def idle_processes(self):
        """The running processes that have not decoded a message with tokenwire."""
        users = {process.pid for process in self.stats() if process.decoded}
        return {pid: role for pid, role in self.roles().items() if pid not in users}

    def roles(self):
        """SGLang's running processes by pid, as the operating system lists them."""
        roles = {self._server.process.pid: "main"}
        for process in self._server.processes():
            title = " ".join(process.cmdline()).strip()
            if title.startswith("sglang::"):
                roles.setdefault(process.pid, title.removeprefix("sglang::").partition(":")[0])
        return roles
