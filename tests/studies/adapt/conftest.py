import pytest

from tests.studies.adapt.helpers import members, trained


@pytest.fixture(scope="module")
def linear():
    return trained(members(), model="linear", personalize=False)


@pytest.fixture(scope="module")
def logistic():
    return trained(members(), "sick", model="logistic", personalize=False, positive="no")
