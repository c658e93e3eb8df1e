"""The methods that the studies compare gnrl with. A module that wraps a library needs it to be imported."""
