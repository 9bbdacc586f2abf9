import pytest

from streamopt.testing import LAWS, check_law
from tests.registry import SUBJECTS


@pytest.mark.parametrize("law", LAWS)
@pytest.mark.parametrize("name", SUBJECTS)
def test_law(name, law):
    check_law(law, SUBJECTS[name], examples=4)
