"""Ready multirun definitions, chosen with `-m +sweep=NAME`."""
