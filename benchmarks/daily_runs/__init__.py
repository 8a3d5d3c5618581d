"""Real daily crawls of a loopback shop, by a spider that knows nothing of the add-on."""
