BEGIN TRANSACTION;
CREATE TABLE clr_attempts (
	name VARCHAR(64) NOT NULL,
	task VARCHAR(32) NOT NULL,
	peer VARCHAR(255) NOT NULL,
	tenant VARCHAR(128) NOT NULL,
	child VARCHAR(255) NOT NULL,
	project VARCHAR(255) NOT NULL,
	step VARCHAR(16) NOT NULL,
	remote VARCHAR(128),
	size VARCHAR(80) NOT NULL,
	created DOUBLE NOT NULL,
	sent DOUBLE NOT NULL,
	reason TEXT NOT NULL,
	PRIMARY KEY (name)
);
INSERT INTO "clr_attempts" VALUES('clr-643e3e25-0d283bb7d81458477199b513','df1d15db8a4af0078b944718c50d4715','university','','lab','lab-university-1','running','the-server','{"vcpus":1,"memory_mb":512,"disk_gb":0}',1.79886615689124703407e+09,0.0,'');
CREATE TABLE clr_gateway (
	version INTEGER NOT NULL,
	tag VARCHAR(8) NOT NULL,
	PRIMARY KEY (version)
);
INSERT INTO "clr_gateway" VALUES(1,'643e3e25');
CREATE TABLE clr_tasks (
	handle VARCHAR(32) NOT NULL,
	identity VARCHAR(64) NOT NULL,
	digest VARCHAR(64) NOT NULL,
	peer VARCHAR(255) NOT NULL,
	state VARCHAR(16) NOT NULL,
	released BOOLEAN NOT NULL,
	request TEXT NOT NULL,
	user_data BLOB NOT NULL,
	size VARCHAR(80) NOT NULL,
	created DOUBLE NOT NULL,
	reason TEXT NOT NULL,
	PRIMARY KEY (handle),
	UNIQUE (identity)
);
INSERT INTO "clr_tasks" VALUES('df1d15db8a4af0078b944718c50d4715','0268965373a744cdab69775645aeb22bfef537bb585915e55efe18cf2125089c','fbb3fa37a9c90f260a33abfdc3d7363e17491c918cb0b3faadf6ba946700be46','university','running',0,'{"key":"a","size":{"vcpus":1,"memory_mb":512,"disk_gb":0},"image":"debian","level":"public","compartments":[],"user_data":"","tenant":null,"via":[]}',X'','{"vcpus":1,"memory_mb":512,"disk_gb":0}',1.79886615688370704656e+09,'');
INSERT INTO "clr_tasks" VALUES('7c6369339a874eed4b5c290ac607c75e','986f9cd4ec7342418fbbdc523da9d8a226eef55849b337a3fbe4255906c0a787','ebafc7787444e20bd955b0b7a1792bdcca7a5acff131816bfa7bf1471270255b','university','pending',0,'{"key":"b","size":{"vcpus":1,"memory_mb":512,"disk_gb":0},"image":"debian","level":"public","compartments":[],"user_data":"","tenant":null,"via":[]}',X'68757368','{"vcpus":1,"memory_mb":512,"disk_gb":0}',1.7988661568864948749e+09,'');
INSERT INTO "clr_tasks" VALUES('2bd77c083297dbbc11c9fd2379550e16','fa1d8d990dbe1eceaaeb17cb54132444368b02929e28f700ddf31aa716187440','c7b49b80a9724254067b66535cdffbc6a3f74831c1479083310ba8eeb2f37cb6','university','cancelled',1,'{"key":"c","size":{"vcpus":1,"memory_mb":512,"disk_gb":0},"image":"debian","level":"public","compartments":[],"user_data":"","tenant":null,"via":[]}',X'','{"vcpus":1,"memory_mb":512,"disk_gb":0}',1.79886615688932061194e+09,'by the peer');
CREATE INDEX ix_clr_tasks_state ON clr_tasks (state);
CREATE INDEX clr_tasks_by_peer ON clr_tasks (peer, released, created);
CREATE INDEX ix_clr_attempts_task ON clr_attempts (task);
CREATE INDEX ix_clr_attempts_step ON clr_attempts (step);
COMMIT;
