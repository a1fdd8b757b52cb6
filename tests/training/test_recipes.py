import pytest

from fedsentry import FedsentryError
from fedsentry.algorithms import ALGORITHMS
from fedsentry.training.recipes import resolve


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"rouds": 3}, "Did you mean 'rounds'"),
        ({"algorithm": "fedyoggi"}, "Did you mean 'fedyogi'"),
        ({"optimizer": "adamm"}, "Did you mean 'adam"),
        ({"model": "nowhere.at:all"}, "Cannot load the model"),
        ({"rounds": 0}, "rounds = 0"),
        ({"lr": "nan"}, "lr = 'nan'"),
        ({"split": "dirichlet:0"}, "above 0"),
        ({"site_split": "80/30/10"}, "add up to 100"),
        ({"fault": "melt:1"}, "KIND:COUNT"),
        (
            {"algorithm": "scaffold", "optimizer": "adam"},
            "client_rule scaffold does not go with optimizer adam",
        ),
        ({"algorithm": "fedsgd", "epochs": 3}, "one gradient"),
        ({"target": 0.9, "site_split": "100/0/0"}, "validation rows"),
    ],
)
def test_a_wrong_setting_is_refused_by_name(given, message):
    with pytest.raises(FedsentryError, match=message):
        resolve(given)


@pytest.mark.parametrize("recipe", ["tuned", "plain"])
@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_resolved_settings_resolve_to_themselves_and_keep_each_algorithm_itself(algorithm, recipe):
    settings = resolve({"algorithm": algorithm, "recipe": recipe})
    assert resolve({}, settings.model_dump()) == settings
    assert settings.q >= 0.1
    assert settings.mu > 0
    assert settings.server_optimizer != "sgd"


def test_another_algorithm_on_a_saved_config_brings_its_own_parts():
    saved = resolve({"algorithm": "scaffold", "rounds": 7}).model_dump()
    assert resolve({"algorithm": "fedyogi"}, saved) == resolve({"algorithm": "fedyogi", "rounds": 7})


def test_a_model_named_in_a_file_is_not_imported():
    with pytest.raises(FedsentryError, match="never imported"):
        resolve({}, {"model": "os:abort"})
