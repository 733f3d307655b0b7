"""A simulated campus whose devices are real SNMP agents on loopback addresses.

`topology` declares the devices, cables and traffic demands, and `traffic_model` computes their
rates as a function of time. `simulator` serves those rates over SNMP, `flow_exporter` exports them
as flows, and `backfill` writes them as history. `install` sets up the database.
"""
