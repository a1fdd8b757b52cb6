"""FedAvg (McMahan 2017): local epochs, then x += Δ."""

from fedsentry.algorithms.parts import Algorithm, ClientRule, ServerRule

ALGORITHM = Algorithm(client_rule=ClientRule, server_rule=ServerRule)
