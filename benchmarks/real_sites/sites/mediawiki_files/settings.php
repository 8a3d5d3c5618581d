<?php
// The wiki's LocalSettings.php.

$data = getenv('SITE_DATA');

$wgSitename = 'Field wiki';
$wgServer = getenv('SITE_URL');
$wgScriptPath = '';
$wgResourceBasePath = '';
$wgArticlePath = '/wiki/$1';
$wgUsePathInfo = true;
$wgSecretKey = str_repeat('0', 64);

$wgDBtype = 'sqlite';
$wgDBname = 'wiki';
$wgSQLiteDataDir = $data;

// Debian's defaults for these lie under /var.
$wgCacheDirectory = "$data/cache";
$wgUploadDirectory = "$data/images";
$wgDBerrorLog = "$data/errors.log";
$wgDebugLogGroups = array_fill_keys(['error', 'exception', 'fatal'], "$data/errors.log");
$wgLocalisationCacheConf['store'] = 'array';

$wgEnableEmail = false;
$wgPingback = false;
$wgJobRunRate = 0;
// Otherwise this file's date, which differs between checkouts, would be in every cache key.
$wgInvalidateCacheOnLocalSettingsChange = false;

wfLoadSkins(['Vector', 'Timeless']);
$wgDefaultSkin = file_get_contents("$data/skin");
