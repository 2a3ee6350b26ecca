"""The models of the daemon: which one each thread has selected, and the providers behind them."""
