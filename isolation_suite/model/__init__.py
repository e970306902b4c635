"""The data that the other layers pass around: frozen, serialisable, standard library only."""
