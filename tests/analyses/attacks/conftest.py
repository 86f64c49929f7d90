import pytest
import xgboost


@pytest.fixture
def boosters(monkeypatch):
    """The boosters that XGBoost trains during the test."""
    trained, train = [], xgboost.train

    def keeping(*arguments, **options):
        trained.append(train(*arguments, **options))
        return trained[-1]

    monkeypatch.setattr(xgboost, "train", keeping)
    return trained
