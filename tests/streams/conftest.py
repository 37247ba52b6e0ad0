from tests.release import RELEASE

# The stream writer does not serve the 0.5 releases, on which these tests cannot even be imported.
collect_ignore_glob = ["test_*.py"] if RELEASE < (1, 0) else []
