import pytest


@pytest.fixture
def experiment(tmp_path):
    def save(content, name="mine"):
        path = tmp_path / "é conf" / "experiment" / f"{name}.yaml"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return ["--config-dir", str(path.parents[1]), f"experiment={name}"]

    return save
