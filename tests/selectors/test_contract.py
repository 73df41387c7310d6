import pytest

from rolecast import MissingExtra
from rolecast._engine.domain.selector import load_selector
from rolecast._util.importing import registered
from rolecast.testing.selector_suite import SelectorSuite


@pytest.mark.filterwarnings("error::RuntimeWarning")
class TestEverySelector(SelectorSuite):
    @pytest.fixture(params=sorted(registered("selector")))
    def selector(self, request):
        try:
            return load_selector(request.param)
        except MissingExtra as missing:
            pytest.skip(str(missing))
