from tests.isolation import run_isolated
from tests.two_processes import launch


def test_two_processes_convert_shard_by_shard():
    assert all("checked" in output for output in launch("tests.interop.shard_worker"))


def test_one_process_gathers_shards_and_shares_replicas():
    program = """
        import jax, numpy as np, interop
        from jax.sharding import Mesh, NamedSharding, PartitionSpec as Spec
        mesh, whole = Mesh(np.array(jax.devices()), ["x"]), np.arange(8, dtype="f").reshape(2, 4)
        split, replicated = (jax.device_put(whole, NamedSharding(mesh, spec)) for spec in (Spec(None, "x"), Spec()))

        assert interop.to_torch(split).tolist() == interop.to_numpy(split).tolist() == whole.tolist()
        assert "gathered" in interop.explain(split, to="torch")[0].cause
        assert interop.shares_memory(interop.to_torch(replicated, copy=False), replicated)
        assert interop.to_jax(split, dtype="float32") is split
        copies = interop.to_jax(split, copy=True), interop.to_jax(split, dtype="int8"), interop.to_like(whole, split)
        for result in copies:
            assert (result.sharding, result.tolist()) == (split.sharding, whole.tolist())

        for misfit in (whole[:, :3], np.float32(1)):
            assert "sharding" in interop.explain(misfit, device=split.sharding)[0].cause

        second = jax.devices()[1]
        placed = interop.to_jax(jax.numpy.ones(2), device=second)
        for result in (placed, interop.to_jax(placed, copy=True), interop.to_like(whole, placed)):
            assert result.device == second
        print("checked")
    """
    assert run_isolated(program, JAX_NUM_CPU_DEVICES="2", JAX_PLATFORMS="cpu") == "checked"
