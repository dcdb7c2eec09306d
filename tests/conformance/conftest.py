def pytest_addoption(parser):
    parser.addoption(
        "--bench",
        metavar="FILE",
        help="also run the conformance suite on this bench's devices, which will transmit",
    )
