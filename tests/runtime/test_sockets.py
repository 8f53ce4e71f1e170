import pytest
import zmq

from cortex.errors import ActorLostError
from cortex.runtime.transports import ZmqTransport, generate_key_pair


@pytest.fixture
def transports():
    key_pair = generate_key_pair()
    sender, receiver = (
        ZmqTransport(0, "127.0.0.1", key_pair),
        ZmqTransport(1, "127.0.0.1", key_pair),
    )
    receiver.connect_peers([sender.endpoint], [])
    sender.connect_peers([], [1])
    yield sender, receiver, key_pair
    receiver.close()


@pytest.mark.parametrize("credentials", ["nothing", "public key", "key pair"])
def test_only_a_client_with_the_key_pair_is_accepted(transports, credentials):
    sender, receiver, key_pair = transports
    with zmq.Context() as context, context.socket(zmq.DEALER) as client:
        client.linger, client.routing_id = 0, b"actor 2"
        if credentials != "nothing":
            client.curve_serverkey = key_pair["public"]
            client_keys = key_pair if credentials == "key pair" else generate_key_pair()
            client.curve_publickey = client_keys["public"]
            client.curve_secretkey = client_keys["secret"]
        client.connect(sender.endpoint)
        client.send(b"request")
        is_authorized = credentials == "key pair"
        assert bool(sender._send_socket.poll(20_000 if is_authorized else 700)) == is_authorized
    sender.send(1, b"payload")
    assert receiver.receive() == b"payload"
    sender.close()


def test_a_receiver_detects_a_closed_sender(transports):
    sender, receiver, _ = transports
    sender.close()
    with pytest.raises(ActorLostError, match="lost"):
        receiver.receive()
