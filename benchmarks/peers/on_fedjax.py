"""Needs `pip install fedjax dm-haiku optax`."""

import jax
from job import BATCH, HIDDEN, RATE, Job, arrays

jax.tree_map = jax.tree.map  # gone from JAX, and still called by FedJAX 0.0.17

import fedjax  # noqa: E402
import haiku  # noqa: E402
import optax  # noqa: E402

job = Job()


@haiku.without_apply_rng
@haiku.transform
def network(x):
    cell = haiku.GRU(HIDDEN)
    _, last = haiku.static_unroll(cell, x.swapaxes(0, 1), cell.initial_state(x.shape[0]))
    return haiku.Linear(job.classes)(last)


@jax.jit
@jax.grad
def gradient(params, batch, _):
    return optax.losses.softmax_cross_entropy_with_integer_labels(
        network.apply(params, batch["x"]), batch["y"]
    ).mean()


@jax.jit
def predict(params, x):
    return network.apply(params, x).argmax(axis=-1)


sites = [
    (
        path.stem.encode(),
        fedjax.ClientDataset(dict(zip("xy", arrays(path), strict=True))),
        jax.random.PRNGKey(n),
    )
    for n, path in enumerate(job.site_files)
]
fedavg = fedjax.algorithms.fed_avg.federated_averaging(
    grad_fn=gradient,
    client_optimizer=fedjax.optimizers.sgd(RATE),
    server_optimizer=fedjax.optimizers.sgd(1.0),
    client_batch_hparams=fedjax.ShuffleRepeatBatchHParams(BATCH, num_epochs=1),
)
server = fedavg.init(network.init(jax.random.PRNGKey(0), job.x_test[:1]))
for _ in range(job.rounds):
    server = fedavg.apply(server, sites)[0]
    job.finish_round(predict(server.params, job.x_test))
