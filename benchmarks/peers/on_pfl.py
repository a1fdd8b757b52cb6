"""Needs `pip install torch pfl`."""

import torch
from job import BATCH, RATE, Job, arrays
from pfl import algorithm, data, hyperparam
from pfl.aggregate import simulate, weighting
from pfl.callback.base import TrainingProcessCallback
from pfl.metrics import Metrics
from pfl.model.pytorch import PyTorchModel
from torch_gru import Detector

job = Job()
detector = Detector(job.features, job.classes)
sites = {path.stem: list(map(torch.from_numpy, arrays(path))) for path in job.site_files}


class Score(TrainingProcessCallback):
    def after_central_iteration(self, *_, **__):
        job.finish_round(detector.predict(job.x_test))
        return False, Metrics()


everyone = data.FederatedDataset.from_slices(sites, data.get_user_sampler("minimize_reuse", list(sites)))
algorithm.FederatedAveraging().run(
    algorithm_params=algorithm.NNAlgorithmParams(job.rounds, job.rounds + 1, len(sites), 0),
    backend=simulate.SimulatedBackend(everyone, None, postprocessors=[weighting.WeightByDatapoints()]),
    model=PyTorchModel(detector, torch.optim.SGD, torch.optim.SGD(detector.parameters(), lr=1.0)),
    model_train_params=hyperparam.NNTrainHyperParams(
        local_num_epochs=1, local_learning_rate=RATE, local_batch_size=BATCH
    ),
    model_eval_params=hyperparam.NNEvalHyperParams(None),
    callbacks=[Score()],
)
