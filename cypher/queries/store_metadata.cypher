MATCH (store:Store {id: 'trailrank'})
RETURN store.format, store.session_gap, store.watermark, store.erasure_keys, store.last_erasure, store.last_scrub
