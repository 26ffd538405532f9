import pytest

from foldwise.store.layers import deserialize_components, serialize_components
from tests.nn.test_network import LAYERS


@pytest.mark.parametrize("layer", LAYERS, ids=repr)
def test_every_layer_round_trips_through_serialization(layer):
    assert deserialize_components(serialize_components(layer)) == layer
