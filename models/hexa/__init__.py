"""HEXA (Wang, Dou and Zhu, WSDM 2023): graph transformers over the query and the session, and a sequence branch."""
